"""What several of the programs have in common."""
