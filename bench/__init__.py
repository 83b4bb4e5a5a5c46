"""Speed, as ratios to a familiar tool measured in the same run (`make bench`)."""
