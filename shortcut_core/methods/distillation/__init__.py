"""Distillation: a small network learns a repaired model's answers, and not the shortcut."""
