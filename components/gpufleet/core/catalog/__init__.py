"""Tables of facts, with one row for each platform, OS, GPU and machine type."""
