# awk -f layers.awk Makefile.am src/FOLDER/FILE...
# Fails unless each file includes only its own folder and those that Makefile.am names before it.
# A subfolder belongs to the layer of its folder.

function complain(message) {
    print FILENAME ":" FNR ": " message > "/dev/stderr"
    status = 1
}

NR == FNR {
    if ($1 == "include" && split($2, path, "/") == 3 && path[1] == "src")
        rank[path[2]] = ++layers
    next
}

FNR == 1 {
    split(FILENAME, path, "/")
    folder = path[2]
    if (!(folder in rank))
        complain("is in no layer; include src/" folder "/sources.am in Makefile.am")
}

folder in rank && /^[ \t]*#[ \t]*include/ && match($0, /["<][^">]*/) {
    header = substr($0, RSTART + 1, RLENGTH - 1)
    parts = split(header, path, "/")
    if ((parts == 2 || parts == 3) && path[1] in rank) {
        if (rank[path[1]] > rank[folder])
            complain(folder " may not include " header "; move what both need to " folder \
                     " or a layer before it")
    } else if (substr($0, RSTART, 1) == "\"") {
        complain("write " header " as FOLDER/FILE.h, so that its layer shows")
    }
}

END {
    exit status
}
