"""Proximal policy optimisation (Schulman et al., 2017), and other policy losses over epochs."""
