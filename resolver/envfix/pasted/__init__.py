"""Reads what people paste: package lists, collect_env and nvidia-smi."""
