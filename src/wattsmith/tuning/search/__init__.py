"""Which configuration to try next. A strategy only proposes: it holds no budget, clock or device."""
