"""What a decision must achieve, and how far from that the cloud is."""
