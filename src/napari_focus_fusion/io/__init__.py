"""Files in and out, with axes and calibration."""
