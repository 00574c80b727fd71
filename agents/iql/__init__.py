"""Implicit Q-learning (Kostrikov et al., 2021), which learns from datasets a policy that improves on them."""
