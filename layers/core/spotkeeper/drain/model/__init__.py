"""What a drain is asked, given and decides."""
