/*
 * A name cut into words and numbers, so that the names in a folder can be compared.
 *
 *   fold2_netG_epoch_3_batch_100-val_loss=0.25
 *   fold  generator epoch  batch   a score, which is left out
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* What a number stands for. The kinds up to FIELD_NUMBER give a series its order. */
typedef enum {
    FIELD_DATE,
    FIELD_EPOCH,
    FIELD_STEP,
    FIELD_BATCH,   /* Starts again in each epoch. */
    FIELD_NUMBER,  /* Nothing says what it counts. */
    FIELD_NAME,    /* Part of a name, as in resnet50 or v2. */
    FIELD_FOLD,    /* A fold, a seed or a trial: another training. */
    FIELD_RANK,    /* A rank or a shard. */
    FIELD_SETTING, /* A learning rate, a hash or the like. The value only tells them apart. */
} FieldKind;

typedef struct {
    FieldKind kind;
    int64_t value;
} Field;

/* What the words say that the file holds. Of two, the later one counts. */
typedef enum {
    HOLDS_MODEL,
    HOLDS_INPUT, /* Weights that training started from. */
    HOLDS_AVERAGE,
    HOLDS_EMA,
    HOLDS_DISCRIMINATOR,
    HOLDS_STATE,
    HOLDS_OPTIMIZER,
    HOLDS_SCRATCH,
} Payload;

typedef enum {
    SAYS_LAST = 1, /* Or "final". */
    SAYS_BEST = 2,
    SAYS_CHECKPOINT = 4,
    SAYS_GENERATOR = 8,
    SAYS_E = 16, /* An EMA to some trainers, an encoder to others. */
    SAYS_DATA = 32,
    SAYS_OUTPUT = 64, /* What a model may have computed. */
} NameFlag;

enum { MAX_FIELDS = 8 };

typedef struct {
    char *shape;     /* The letters, with a sign for each number: equal within a series. */
    char *qualifier; /* The words that are the user's own, such as a model's name. */
    Field fields[MAX_FIELDS];
    unsigned count;
    Payload holds;
    unsigned flags;
    bool is_unsure; /* Its only number may be part of a name, as in net10 or resnet50. */
} NameFields;

void name_fields_parse(const char *stem, NameFields *fields);
void name_fields_clear(NameFields *fields);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NameFields, name_fields_clear)

/* The first field of that kind, or NULL. */
const Field *name_fields_find(const NameFields *fields, FieldKind kind);
/* How many fields could give an order. */
unsigned name_fields_ordering(const NameFields *fields);
/* The values of the fields whose kinds are in `kinds`, a mask of 1 << kind, as text. */
char *name_fields_key(const NameFields *fields, unsigned kinds);
