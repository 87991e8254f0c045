"""Selection: the values that stand at given ranks in each lane."""
