# Fills in ckptfs.1.in. The lines @COMMANDS@ and @OPTIONS@ become what `program` says in --help.

function roff(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\\\-", text)
    gsub(/'/, "\\\\(aq", text)
    return "\\&" text
}

# Reads a command's help into usage, summary, details, options and example; the names of the other
# commands go to `commands`.
function read_help(command,    pipe, line, part, words) {
    usage = summary = details = options = example = ""
    pipe = program " " command " --help"
    while ((pipe | getline line) > 0) {
        if (line == "") {
            part = ""
        } else if (sub(/^Usage: /, "", line)) {
            usage = line
            pipe | getline summary
        } else if (line ~ /^(Other commands|Options|Example|Exit codes).*:/) {
            part = line
        } else if (part ~ /^Other/) {
            split(line, words, " ")
            commands[++count] = words[1]
        } else if (part ~ /^Options/) {
            split(line, words, " ")
            sub(/^ *[^ ]+ +/, "", line)
            if (command == "mount" || !((words[1], line) in of_mount))
                options = options ".TP\n.B " roff(words[1]) "\n" roff(line) "\n"
            if (command == "mount")
                of_mount[words[1], line]
        } else if (part ~ /^Example/) {
            example = example roff(line) "\n"
        } else if (part == "") {
            details = details (line ~ /^ / ? ".nf\n" roff(line) "\n.fi" : roff(line)) "\n"
        }
    }
    close(pipe)
    if (usage == "") {
        print pipe ": gave no usage" > "/dev/stderr"
        exit 1
    }
}

function print_command(own_options) {
    printf ".SS %s\n%s\n%s%s.PP\n.EX\n%s.EE\n", roff(usage), roff(summary), details, own_options,
        example
}

$0 == "@COMMANDS@" {
    read_help("mount")
    print_command("")
    mount_options = options
    for (i = 1; i <= count; i++) {
        read_help(commands[i])
        print_command(options)
    }
    next
}

$0 == "@OPTIONS@" {
    printf "%s", mount_options
    next
}

{
    gsub(/@version@/, version)
    gsub(/@docdir@/, docdir)
    print
}
