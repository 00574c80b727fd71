"""FeUdal networks (Vezhnevets et al., 2017)."""
