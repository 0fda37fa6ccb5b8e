"""Follows the cloud. Each source is read in rounds of its own, so an outage ages only its part."""
