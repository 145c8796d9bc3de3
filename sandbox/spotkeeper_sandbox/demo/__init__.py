"""`spotkeeper demo`: the story, the timeline that witnesses it, and how both are shown."""
