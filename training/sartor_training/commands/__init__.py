"""The commands. Heavy libraries load only once one of them runs."""
