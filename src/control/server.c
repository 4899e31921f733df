#include "control/server.h"

#include "control/dispatch.h"
#include "control/prune_local.h"

#include <errno.h>
#include <unistd.h>

#define WORKERS 128

/* One request and its reply. Its handle holds a reference, and so does its worker. */
typedef struct {
    Requester base;
    uint64_t handle;
    Call call;
    GByteArray *request;
    bool started;
    char *reply; /* NULL until it is ready. */
    size_t reply_len, received;
} Exchange;

struct Control {
    Tree *tree;
    Uploader *uploader;
    int64_t mounted;
    int local_folder; /* From prune_local_forbid(), or -1. */
    GThreadPool *pool;
    GMutex lock;           /* Guards the table, and each exchange but for its call. */
    GHashTable *exchanges; /* By handle. */
};

static void exchange_clear(void *data)
{
    Exchange *exchange = data;
    json_object_put(exchange->call.request);
    g_free(exchange->call.folder);
    g_free(exchange->call.user);
    cancel_token_unref(exchange->call.cancel);
    g_byte_array_unref(exchange->request);
    g_free(exchange->reply);
}

static void exchange_cancel(void *data)
{
    cancel_token_cancel(((Exchange *)data)->call.cancel);
    g_atomic_rc_box_release_full(data, exchange_clear);
}

static bool has_hung_up(const Requester *self)
{
    return cancel_token_is_cancelled(((const Exchange *)self)->call.cancel);
}

static char *answer(Exchange *exchange)
{
    Call *call = &exchange->call;
    g_autoptr(GError) error = NULL;
    call->request =
        json_parse("the request", exchange->request->data, exchange->request->len, &error);
    json_object *body = call->request ? call_dispatch(call, &error) : NULL;
    if (!body) {
        body = json_object_new_object();
        json_set_count(body, "code", error->domain == CKPT_ERROR ? error->code : CKPT_ERROR_IO);
        json_set_path(body, "message", error->message);
    }
    g_autoptr(json_object) reply = json_object_new_object();
    json_object_object_add(reply, error ? "error" : "result", body);
    return g_strdup(json_object_to_json_string_ext(reply, JSON_C_TO_STRING_PLAIN));
}

static void serve(void *task, void *data)
{
    Exchange *exchange = task;
    Control *control = data;
    exchange->base = (Requester){g_get_monotonic_time(), has_hung_up};
    context_get()->requester = &exchange->base;
    char *reply = answer(exchange);
    context_get()->requester = NULL;
    g_mutex_lock(&control->lock);
    exchange->reply = reply;
    exchange->reply_len = strlen(reply);
    g_mutex_unlock(&control->lock);
    g_atomic_rc_box_release_full(exchange, exchange_clear);
}

static Exchange *begin(Control *control, const Caller *caller)
{
    Exchange *exchange = g_atomic_rc_box_new0(Exchange);
    exchange->handle = caller->handle;
    exchange->call.tree = control->tree;
    exchange->call.uploader = control->uploader;
    exchange->call.mounted = control->mounted;
    exchange->call.inodes = caller->inodes;
    exchange->call.is_direct = caller->is_direct;
    exchange->call.folder = g_strdup(caller->folder);
    exchange->call.cancel = cancel_token_new();
    exchange->request = g_byte_array_new();
    g_hash_table_insert(control->exchanges, &exchange->handle, exchange);
    return exchange;
}

int control_send(Control *control, Caller *caller, const WirePacket *packet)
{
    if (packet->len > sizeof packet->bytes || packet->state > WIRE_END)
        return EINVAL;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    Exchange *exchange = g_hash_table_lookup(control->exchanges, &caller->handle);
    if (!exchange)
        exchange = begin(control, caller);
    if (exchange->started)
        return EBUSY;
    if (exchange->request->len + packet->len > WIRE_MAX_REQUEST) {
        g_hash_table_remove(control->exchanges, &caller->handle);
        return EMSGSIZE;
    }
    g_byte_array_append(exchange->request, (const guint8 *)packet->bytes, packet->len);
    if (caller->user && !exchange->call.user)
        exchange->call.user = g_steal_pointer(&caller->user);
    exchange->started = packet->state == WIRE_END;
    if (exchange->started)
        g_thread_pool_push(control->pool, g_atomic_rc_box_acquire(exchange), NULL);
    return 0;
}

int control_receive(Control *control, uint64_t handle, WirePacket *packet)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    Exchange *exchange = g_hash_table_lookup(control->exchanges, &handle);
    if (!exchange || !exchange->started)
        return ENOMSG;
    if (!exchange->reply) {
        WireProgress progress = {exchange->call.done, exchange->call.total};
        packet->state = WIRE_BUSY;
        packet->len = sizeof progress;
        memcpy(packet->bytes, &progress, sizeof progress);
        return 0;
    }
    packet->len = (uint32_t)MIN(exchange->reply_len - exchange->received, sizeof packet->bytes);
    memcpy(packet->bytes, exchange->reply + exchange->received, packet->len);
    exchange->received += packet->len;
    packet->state = exchange->received < exchange->reply_len ? WIRE_MORE : WIRE_END;
    if (packet->state == WIRE_END)
        g_hash_table_remove(control->exchanges, &handle);
    return 0;
}

void control_hang_up(Control *control, uint64_t handle)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&control->lock);
    g_hash_table_remove(control->exchanges, &handle);
}

Control *control_new(Tree *tree, Uploader *uploader)
{
    Control *control = g_new0(Control, 1);
    control->tree = tree;
    control->uploader = uploader;
    control->mounted = g_get_real_time() / G_USEC_PER_SEC;
    control->local_folder =
        uploader ? prune_local_forbid(local_layer_folder(tree_local_layer(tree))) : -1;
    control->pool = g_thread_pool_new(serve, control, WORKERS, FALSE, NULL);
    g_mutex_init(&control->lock);
    control->exchanges = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, exchange_cancel);
    return control;
}

void control_free(Control *control)
{
    g_hash_table_unref(control->exchanges);
    g_thread_pool_free(control->pool, FALSE, TRUE);
    if (control->local_folder >= 0)
        close(control->local_folder);
    g_mutex_clear(&control->lock);
    g_free(control);
}
