"""Serves Prometheus metrics and the price table, from data that is read in the background."""
