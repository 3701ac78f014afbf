"""Identify the decode after a graph's heads by running it on generated logits."""
