#include "cli/term/table.h"

#include "base/text.h"

#define GAP 2

typedef struct {
    char *text; /* Printable. */
    int width;
    Style style;
} Cell;

typedef struct {
    int width;
    bool to_right, used;
} Column;

struct Table {
    guint count;
    Column *columns;
    GArray *cells; /* The headings come first. */
};

static void cell_clear(void *cell)
{
    g_free(((Cell *)cell)->text);
}

static int measure(const char *text)
{
    int width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar c = g_utf8_get_char(text);
        width += g_unichar_iszerowidth(c) ? 0 : 1 + g_unichar_iswide(c);
    }
    return width;
}

Table *table_new(const char *headings)
{
    g_auto(GStrv) names = g_strsplit(headings, " ", -1);
    Table *table = g_new(Table, 1);
    table->count = g_strv_length(names);
    table->columns = g_new0(Column, table->count);
    table->cells = g_array_new(FALSE, FALSE, sizeof(Cell));
    g_array_set_clear_func(table->cells, cell_clear);
    for (guint i = 0; i < table->count; i++) {
        table->columns[i].to_right = *names[i] == '>';
        table_add(table, STYLE_DIM, names[i] + table->columns[i].to_right);
        table->columns[i].used = false;
    }
    return table;
}

void table_free(Table *table)
{
    g_array_unref(table->cells);
    g_free(table->columns);
    g_free(table);
}

void table_add(Table *table, Style style, const char *text)
{
    Column *column = &table->columns[table->cells->len % table->count];
    Cell cell = {.text = text_printable(text ? text : "-"), .style = text ? style : STYLE_DIM};
    cell.width = measure(cell.text);
    column->width = MAX(column->width, cell.width);
    column->used |= text != NULL;
    g_array_append_val(table->cells, cell);
}

void table_take(Table *table, Style style, char *text)
{
    table_add(table, style, text);
    g_free(text);
}

void table_print(const Table *table)
{
    for (guint start = 0; start < table->cells->len; start += table->count) {
        int owed = 0; /* Spaces are held back, so that no line ends in them. */
        for (guint i = 0; i < table->count; i++) {
            const Column *column = &table->columns[i];
            const Cell *cell = &g_array_index(table->cells, Cell, start + i);
            int slack = column->width - cell->width;
            if (!column->used)
                continue;
            if (cell->width > 0) {
                printf("%*s", owed + (column->to_right ? slack : 0), "");
                output_text(cell->style, "%s", cell->text);
                owed = column->to_right ? -slack : 0;
            }
            owed += slack + GAP;
        }
        putchar('\n');
    }
}
