"""Conversion of long, wide and transposed tables to a subject x time x variable array."""
