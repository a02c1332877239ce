"""Commands that locate events, segments and the melody within a recording."""
