/* The names in a folder that could be checkpoints, sorted into series. It reads no file. */
#pragma once

#include "base/dir.h"
#include "checkpoint/name.h"
#include "checkpoint/name_fields.h"

typedef struct Series Series;
typedef struct Candidate Candidate;

struct Candidate {
    Name name; /* Its role and step as the other names show them. ROLE_NONE for a mere part. */
    NameFields fields;
    size_t index;         /* Of its entry, in any listing that has the same names. */
    const Series *series; /* NULL if it has no number. */
    bool is_slice;        /* Other ranks or shards have files of their own. */
    bool is_unsure;       /* Only its content can make it a checkpoint. */
    /* "x.ckpt", "x-v1.ckpt" and so on are one checkpoint, for which the first stands. */
    const Candidate *first_version, *next_version;
};

/* The candidates of one series that have one step: versions, or names with different scores. */
typedef struct {
    int64_t step;
    const Candidate *const *candidates;
    size_t count;
} StepGroup;

/* A series is the run only if none of an earlier tier is. */
typedef enum {
    TIER_USUAL,
    TIER_UNSURE_LABELLED, /* Such as checkpoint_1000, which has no suffix. */
    TIER_LAST_OR_BEST,
    TIER_UNSURE, /* Such as gpt2-1000/: it takes two, of one network, to make a series. */
    TIER_LOW,    /* Saves within an epoch or before a requeue; an earlier start of the run. */
    TIER_BESIDE, /* EMAs, discriminators and the like. */
    TIER_NEVER,  /* Parts, and the ranks after the first. */
} Tier;

struct Series {
    GPtrArray *candidates; /* Highest step first. */
    GArray *groups;        /* Likewise. */
    Tier tier;
    Unit unit;
    bool is_composite; /* A step is several numbers joined, such as an epoch and a batch. */
    bool is_clock;     /* Numbers of fixed width that nothing names: a time of day, perhaps. */
    bool is_other_rank;
    /* The highest if all numbers are read from the left, where that is not the highest step. */
    const Candidate *disputed;
    /* The highest whose first varying number is not the top's, if nothing says what that counts. */
    const Candidate *maybe_other_part;
    char *fold; /* Equal for the series of one training. */
};

typedef struct {
    GArray *all;           /* In the listing's order. */
    GPtrArray *series;     /* By tier, and then the longest first. */
    GPtrArray *unnumbered; /* Candidates of the roles last, best and plain. */
} Candidates;

/* A number that no word marks as a shard's, but that content has shown to be one. */
typedef struct {
    char *shape; /* Of the names that have it; NULL if there is no such number. */
    unsigned field;
} PartNumber;

/* Shared between listings with the same names. */
Candidates *candidates_get(const Listing *listing, const GRegex *pattern, PartNumber part,
                           GError **error);
void candidates_unref(Candidates *candidates);

/* NULL if the listing's entry at `index` is no candidate. */
const Candidate *candidates_find(const Candidates *candidates, size_t index);
