"""Starts servers, runs the workloads and reports on them."""
