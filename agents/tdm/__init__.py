"""Temporal difference models (Pong et al., 2018)."""
