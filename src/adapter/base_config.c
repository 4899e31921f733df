/* What from_pretrained() must be told of a merged model that differs from its base in form. */
#include "adapter/merge.h"

#include "base/text.h"

#define MAX_LABELS 100000

static bool untie(json_object *config)
{
    json_object *tie = json_member(config, "tie_word_embeddings", json_type_boolean);
    if (tie && !json_object_get_boolean(tie))
        return false;
    json_object_object_add(config, "tie_word_embeddings", json_object_new_boolean(false));
    return true;
}

static bool resize(json_object *config, const Weight *stored, const Weight *changed)
{
    if (!changed || changed->tensor->rank != 2 ||
        changed->tensor->shape[0] == stored->tensor->shape[0])
        return false;
    json_object *text = json_member(config, "text_config", json_type_object);
    json_object_object_add(text ? text : config, "vocab_size",
                           json_object_new_uint64(changed->tensor->shape[0]));
    return true;
}

/* No file of the checkpoint has the labels' names, so they get those that transformers gives. */
static bool relabel(json_object *config, const Weight *classifier)
{
    json_object *old = json_member(config, "id2label", json_type_object);
    uint64_t count = classifier->tensor->rank == 2 ? classifier->tensor->shape[0] : 0;
    if (count == 0 || count > MAX_LABELS ||
        count == (old ? (uint64_t)json_object_object_length(old) : 2))
        return false;
    json_object *labels = json_object_new_object(), *ids = json_object_new_object();
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *label = g_strdup_printf("LABEL_%u", i);
        json_set_text(labels, label + strlen("LABEL_"), label);
        json_object_object_add(ids, label, json_object_new_uint64(i));
    }
    json_object_object_add(config, "id2label", labels);
    json_object_object_add(config, "label2id", ids);
    json_object_object_del(config, "num_labels");
    json_object_object_del(config, "_num_labels");
    return true;
}

static bool rename_class(json_object *config, const char *suffix)
{
    static Pattern head = {.source = "(?-i)(?:For[A-Z]\\w*|LMHeadModel|Model)$"};
    json_object *classes = json_member(config, "architectures", json_type_array);
    const char *old =
        classes ? json_object_get_string(json_object_array_get_idx(classes, 0)) : NULL;
    g_autofree char *new =
        old &&g_utf8_validate(old, -1, NULL)
            ? g_regex_replace_literal(pattern_regex(&head), old, -1, 0, suffix, 0, NULL)
            : NULL;
    if (!new || g_str_equal(new, old))
        return false;
    json_object_array_put_idx(classes, 0, json_object_new_string(new));
    return true;
}

bool base_edit_config(const BaseModel *base, const Adapter *adapter, const Weights *changes)
{
    static Pattern classifier = {
        .source = "^(?:classifier|score|classification_head)(?:\\.out_proj|\\.1)?\\.weight$"};
    static const char *const classes[][2] = {{"SEQ_CLS", "ForSequenceClassification"},
                                             {"TOKEN_CLS", "ForTokenClassification"},
                                             {"QUESTION_ANS", "ForQuestionAnswering"}};
    g_autoptr(GHashTable) changed = weights_by_name(changes);
    const Weight *embedding = base_find_embedding(base);
    bool edited = g_hash_table_contains(changed, HEAD_WEIGHT) && untie(base->config);
    if (embedding)
        edited |= resize(base->config, embedding, g_hash_table_lookup(changed, embedding->name));
    WEIGHTS_FOR_EACH (weight, changes)
        if (pattern_matches(&classifier, weight->name))
            edited |= relabel(base->config, weight);
    const char *task = json_text(adapter->settings, "task_type");
    for (size_t i = 0; i < G_N_ELEMENTS(classes); i++)
        if (g_strcmp0(task, classes[i][0]) == 0)
            edited |= rename_class(base->config, classes[i][1]);
    return edited;
}
