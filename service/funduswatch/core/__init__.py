"""What every other package needs: errors, reasons, settings, logs, the clock and safe writes."""
