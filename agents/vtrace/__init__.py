"""IMPALA (Espeholt et al., 2018), with SEED RL's loss."""
