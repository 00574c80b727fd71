"""A beta-VAE (Higgins et al., 2017) whose latent means the agent sees in place of its images."""
