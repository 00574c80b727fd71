"""Imports a table of logs, from a CSV or Parquet file, as a Minari dataset."""
