#include "http/server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

struct Server {
    const char *const *replies;
    int listener;
    char *url;
    GThread *thread;
    GMutex lock;
    GPtrArray *requests;
};

static gboolean is_whole(const char *request)
{
    const char *end = strstr(request, "\r\n\r\n"), *length = strstr(request, "Content-Length: ");
    return end && (!length || strlen(end + 4) >= g_ascii_strtoull(strchr(length, ' '), NULL, 10));
}

static char *read_request(int fd)
{
    GString *request = g_string_new(NULL);
    char buf[4096];
    for (ssize_t len; !is_whole(request->str) && (len = read(fd, buf, sizeof buf)) > 0;)
        g_string_append_len(request, buf, len);
    return g_string_free(request, FALSE);
}

static void *serve(void *data)
{
    Server *server = data;
    const char *const *reply = server->replies;
    for (int fd; (fd = accept(server->listener, NULL, NULL)) >= 0; close(fd)) {
        char *request = read_request(fd);
        g_mutex_lock(&server->lock);
        g_ptr_array_add(server->requests, request);
        g_mutex_unlock(&server->lock);
        send(fd, *reply, strcspn(*reply, THEN_STALL), MSG_NOSIGNAL);
        for (char byte; strstr(*reply, THEN_STALL) && read(fd, &byte, 1) > 0;)
            continue;
        if (reply[1])
            reply++;
    }
    return NULL;
}

Server *server_start(const char *const *replies)
{
    Server *server = g_new0(Server, 1);
    server->replies = replies;
    server->requests = g_ptr_array_new_with_free_func(g_free);
    server->listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    if (server->listener < 0 || bind(server->listener, (struct sockaddr *)&address, len) != 0 ||
        listen(server->listener, 16) != 0 ||
        getsockname(server->listener, (struct sockaddr *)&address, &len) != 0)
        g_error("cannot listen on loopback");
    server->url = g_strdup_printf("http://127.0.0.1:%d", ntohs(address.sin_port));
    g_setenv("no_proxy", "*", TRUE);
    server->thread = g_thread_new("server", serve, server);
    return server;
}

void server_stop(Server *server)
{
    shutdown(server->listener, SHUT_RDWR);
    g_thread_join(server->thread);
    close(server->listener);
    g_ptr_array_unref(server->requests);
    g_free(server->url);
    g_free(server);
}

const char *server_url(Server *server)
{
    return server->url;
}

unsigned server_request_count(Server *server)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->lock);
    return server->requests->len;
}

gboolean server_saw(Server *server, unsigned index, const char *text)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->lock);
    return index < server->requests->len && strstr(server->requests->pdata[index], text);
}
