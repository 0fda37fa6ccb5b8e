"""The protocol: plan, recheck, notice, evict, resume, clean up."""
