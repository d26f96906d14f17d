"""Settings: frozen dataclasses whose fields are flags, and the presets that fill them."""

from shortcut_core.config.fields import Config, setting

__all__ = ["Config", "setting"]
