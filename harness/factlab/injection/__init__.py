"""Synthetic facts written into a language model through LoRA adapters."""
