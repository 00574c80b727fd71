"""Runs training from launch to export, with its metrics, evaluation, callbacks and signal handling."""
