"""Tags and lab results from SQL, or from a folder of exports."""
