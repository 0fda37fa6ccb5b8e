"""What every other package needs: errors, text, times and documents."""
