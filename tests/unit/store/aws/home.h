/* Gives a test a home folder of its own as the current one, and none of the user's AWS settings. */
#pragma once

void aws_home_enter(void);
void aws_home_leave(void);

/* `name` is relative to the home folder. */
void aws_home_write(const char *name, const char *text);

/* Drops all AWS variables, then sets those in "NAME=value NAME=value". */
void aws_home_set(const char *variables);
