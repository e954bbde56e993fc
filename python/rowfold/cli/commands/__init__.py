"""The commands' options and reports. Each imports its work only once it runs."""
