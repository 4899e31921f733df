#include "format/fixtures.h"
#include "tensor/limits.h"

#include <math.h>

static double number_at(const State *state, const char *path)
{
    double number = NAN;
    cr_assert(value_number(value_at(state_root(state), path), &number, NULL), "%s", path);
    return number;
}

static void assert_refused(const char *pickle, size_t len, CkptError code, const char *words)
{
    g_autoptr(Blob) file = fixture_torch(pickle, len);
    GError *error = NULL;
    cr_assert_null(state_open_file(file, &error));
    assert_error(&error, code, words);
}

Test(pickle, numbers_of_every_spelling)
{
    g_autoptr(State) state = fixture_state(
        BYTES("(K\xffM\0\1J\xfe\xff\xff\xff\x8a\5\0\0\0\0\xff\x8a\x09\0\0\0\0\0\0\0\0\1\x8a\0G\x3f"
              "\xf8\0\0\0\0\0\0\x88" VECTOR_OF(STORAGE("0", "\2"), "\1", "\1") VECTOR "t."));
    const double want[] = {255, 256, -2, -0x1p32, 0x1p64, 0, 1.5, 1, 2};
    for (size_t i = 0; i < G_N_ELEMENTS(want); i++)
        cr_assert_eq(number_at(state, (char[]){(char)('0' + i), 0}), want[i]);
    GError *error = NULL;
    cr_assert_not(value_number(value_at(state_root(state), "-1"), &(double){0}, &error));
    assert_error(&error, CKPT_ERROR_ABSENT, "not a number");
}

#define NUMPY_F4 "cnumpy._core.multiarray\nscalar\ncnumpy\ndtype\n" TEXT("\2", "f4") "\x89\x88\x87R"

Test(pickle, numpy_scalars_at_old_and_new_protocols)
{
    g_autoptr(State) state =
        fixture_state(BYTES(NUMPY_F4 "C\4\0\0\xc0\x3f\x86R" NUMPY_F4 "c_codecs\nencode\n" TEXT(
            "\5", "\0\0\xc3\x80\x3f") TEXT("\6", "latin1") "\x86R\x86R\x86."));
    cr_assert(number_at(state, "0") == 1.5 && number_at(state, "1") == 1.5);
}

Test(pickle, paths_pass_through_dotted_keys_lists_and_attributes)
{
    g_autoptr(State) state = fixture_state(BYTES("}(" TEXT("\1", "a") "}" TEXT(
        "\3", "a.b") "](K\7K\x08"
                     "e"
                     "K\3K\x09" TEXT("\1", "n") "cargparse\nNamespace\n)\x81}" TEXT(
                         "\1", "x") "K\1sb" TEXT("\1", "o") "comegaconf.nodes\nAnyNode\n)"
                                                            "\x81}" TEXT("\4", "_val") "K\2sb" TEXT(
                                                                "\1",
                                                                "d") "K\4" TEXT("\1",
                                                                                "d") "K\5u."));
    cr_assert(number_at(state, "a.b.0") == 7 && number_at(state, "a.b.-1") == 8);
    cr_assert(number_at(state, "3") == 9 && number_at(state, "n.x") == 1);
    cr_assert(number_at(state, "o") == 2 && number_at(state, "d") == 5);
    cr_assert_null(value_at(state_root(state), "a.b.2"));
    cr_assert_null(value_at(state_root(state), "a.b.-3"));
}

Test(pickle, enums_and_paths_are_text)
{
    g_autoptr(State) state = fixture_state(
        BYTES("cm\nMode\n" TEXT("\3", "max") "\x85R"
                                             "cpathlib\nPosixPath\n" TEXT("\1", "/") TEXT("\1", "x")
                                                 TEXT("\1", "y") "\x87R\x86."));
    cr_assert_str_eq(value_text(value_item(state_root(state), 0)), "max");
    cr_assert_str_eq(value_text(value_item(state_root(state), 1)), "/x/y");
}

Test(pickle, an_ordered_dict_of_python_2)
{
    g_autoptr(State) state = fixture_state(BYTES("ccollections\nOrderedDict\n]](U\1kK\5ea\x85R."));
    cr_assert_eq(number_at(state, "k"), 5);
}

Test(pickle, malformed_programs_are_refused)
{
    assert_refused(BYTES("."), CKPT_ERROR_FORMAT, "too few");
    assert_refused(BYTES("N(\x85."), CKPT_ERROR_FORMAT, "too few");
    assert_refused(BYTES("Nt."), CKPT_ERROR_FORMAT, "no mark");
    assert_refused(BYTES("h\1."), CKPT_ERROR_FORMAT, "reference to nothing");
    assert_refused(BYTES(")Na."), CKPT_ERROR_FORMAT, "no container");
    assert_refused(BYTES("}(Nu."), CKPT_ERROR_FORMAT, "no container");
    assert_refused(BYTES("NNb."), CKPT_ERROR_FORMAT, "no object");
    assert_refused(BYTES("NNR."), CKPT_ERROR_FORMAT, "no tuple");
    assert_refused(BYTES("NN\x93."), CKPT_ERROR_FORMAT, "class name");
    assert_refused(BYTES("\xff."), CKPT_ERROR_FORMAT, "opcode");
    assert_refused(BYTES("\x8d\xff\xff\xff\xff\xff\xff\xff\xff."), CKPT_ERROR_INCOMPLETE, "cut");
    assert_refused(BYTES("cos"), CKPT_ERROR_INCOMPLETE, "cut");
}

Test(pickle, tensors_must_lie_in_their_records)
{
    assert_refused(BYTES(VECTOR_OF(STORAGE("0", "\2"), "\1", "\2") "."), CKPT_ERROR_FORMAT,
                   "past the end");
    assert_refused(BYTES(STORAGE("0", "\3") "."), CKPT_ERROR_FORMAT, "wrong size");
    assert_refused(BYTES(STORAGE("1", "\2") "."), CKPT_ERROR_FORMAT, "missing");
}

Test(pickle, limits_are_enforced)
{
    assert_refused(BYTES("Nr\xff\xff\xff\xff."), CKPT_ERROR_LIMIT, "objects");
    g_autofree char *marks = g_strnfill(LIMIT_DEPTH + 1, '(');
    assert_refused(marks, strlen(marks), CKPT_ERROR_LIMIT, "deeper");
    g_autofree char *nones = g_strnfill(LIMIT_OBJECTS + 1, 'N');
    assert_refused(nones, strlen(nones), CKPT_ERROR_LIMIT, "objects");
    g_autofree char *tuples = g_strnfill(LIMIT_GRAPH_BYTES / 16, '\x85');
    tuples[0] = 'N';
    assert_refused(tuples, strlen(tuples), CKPT_ERROR_LIMIT, "MiB");
    assert_refused(BYTES("ctorch._utils\n_rebuild_tensor_v2\n(" STORAGE("0", "\2") "K\0J\0\0\0\1"
                                                                                   "22\x87K\0"
                                                                                   "22\x87tR."),
                   CKPT_ERROR_LIMIT, "elements");
}

Test(pickle, what_is_too_long_for_a_name_or_a_path_is_not_text)
{
    g_autoptr(Graph) graph = graph_new();
    g_autofree char *text = g_strnfill(LIMIT_NAME_BYTES + 1, 'x');
    cr_assert_null(value_text(graph_text(graph, text)));
    cr_assert_not_null(value_text(graph_text(graph, text + 1)));

    g_autofree char *copies = g_strnfill(200, '2');
    g_autofree char *pickle =
        g_strconcat("cpathlib\nPosixPath\n(" TEXT("\1", "x"), copies, "tR.", NULL);
    g_autoptr(State) state = fixture_state(pickle, strlen(pickle));
    cr_assert_null(value_text(state_root(state)));
}
