"""Off-policy evaluation, which estimates what a policy would earn from logged episodes alone."""
