"""What a stack has deployed, as typed data that is the same for every released format."""
