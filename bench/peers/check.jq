# Lines are read raw, since jq would otherwise stop at the first that is not JSON. It has no second
# output, so bad lines go to stderr.
inputs
| if (try (fromjson | has("id") and has("user")) catch false) then . else debug | empty end
