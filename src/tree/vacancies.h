/*
 * Names of checkpoints that have just been rotated out. The stored copy stays listed, but the
 * kernel refuses a mkdir, or the rename of a file, onto a folder that a lookup finds. So a lookup
 * misses these for a minute, or until something may have told a program of them. Any thread may
 * call any of this.
 */
#pragma once

#include <stdbool.h>

typedef struct Vacancies Vacancies;

Vacancies *vacancies_new(void);
void vacancies_free(Vacancies *vacancies);

void vacancies_add(Vacancies *vacancies, const char *path);
bool vacancies_have(Vacancies *vacancies, const char *path);
/* The same, and ends it. */
bool vacancies_take(Vacancies *vacancies, const char *path);
/* Ends those that are directly in `folder`, or all if that is NULL. */
void vacancies_end(Vacancies *vacancies, const char *folder);
