"""The protocol: plan, verify, notice, evict, resume, clean up."""
