"""The modes of scripts/stress.py."""
