"""Deep deterministic policy gradient (Lillicrap et al., 2016), with TD3's additions (Fujimoto et al., 2018)."""
