"""A beta-VAE (Higgins et al., 2017). The agent observes the means of its latents in place of the images."""
