"""The specimen as one continuous surface, and slabs along it."""
