walk(if type == "string" then ascii_upcase elif type == "number" then . * 2 else . // "" end)
