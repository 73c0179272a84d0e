#include <unordered_set>

#include "camshaft/tf/expression.h"
#include "camshaft/tf/record.h"
#include "camshaft/tf/session.h"
#include "support/testing.h"

namespace camshaft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using tf::DataType;
using tf::PartialShape;
using tf::Status;
using tf::TensorOf;

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 2)
    bytes += static_cast<char>(std::stoi(std::string(digits.substr(at, 2)), nullptr, 16));
  return bytes;
}

/// y = x * 2, with no versions field and an empty shape for x.
const std::string kDoublingGraph = from_hex(
    "0a2a0a0178120b506c616365686f6c6465722a0b0a056474797065120230012a0b0a05736861706512023a00"
    "0a300a03792f791205436f6e73742a0b0a056474797065120230012a150a0576616c7565120c420a080112002a0400000040"
    "0a190a017912034d756c1a01781a03792f792a070a015412023001");

TEST(TensorFlowSession, OpensOnAnEmptyGraphAndCloses) {
  tf::SessionOptions options{.target = "local"};
  options.set_config({});
  tf::Session session(tf::Graph(), options);
  EXPECT_EQ(session.devices().at(0).type, "CPU");
  EXPECT_TRUE(Status::of([&] { session.close(); }).is_ok());
  EXPECT_EQ(to_string(Status::of([&] { session.run({}, {}); })), "Cancelled: the session is closed");
}

TEST_P(EveryBackend, TensorFlowSessionSeesAGraphImportedAfterwards) {
  tf::Graph graph;
  const tf::Session session(graph, {.engine = GetParam()});
  graph.import_graph_def(as_bytes(kDoublingGraph));
  ASSERT_TRUE(graph.find("x") && graph.find("y"));

  tf::RunArguments arguments;
  const auto token = arguments.request_fetch(graph.at("y"));
  EXPECT_EQ(arguments.type_of(token), DataType::kFloat);
  for (const float first : {2.0f, 5.0f}) {
    arguments.add_feed(graph.at("x"), TensorOf<float>({2}, {first, 3}));
    session.run(arguments);
    EXPECT_THAT(error_of([&] { arguments.fetch<int32_t>(token); }), HasSubstr("is Float, and was fetched as Int32"));
    EXPECT_THAT(arguments.fetch<float>(token).values<float>(), ElementsAre(2 * first, 6));
    EXPECT_THAT(error_of([&] { arguments.fetch(token); }), HasSubstr("each run gives it once"));
  }
  EXPECT_THAT(error_of([&] { tf::RunArguments().fetch(token); }), HasSubstr("not from these run arguments"));
}

TEST_P(EveryBackend, TensorFlowFeedNeedNotHaveTheDeclaredShape) {
  tf::Graph graph;
  const tf::Operation x = graph.placeholder(DataType::kString, PartialShape::of({}), "x");
  const tf::Operation y = graph.new_operation("EncodeBase64", "y").add_input(x).finish();
  const auto results =
      tf::Session(graph, {.engine = GetParam()}).run({{x, Tensor::of<std::string>({"foo", "bar"})}}, {y});
  EXPECT_THAT(results[0].values<std::string>(), ElementsAre("Zm9v", "YmFy"));
}

TEST(TensorFlowTensor, StartsAsZerosAndCanBeWritten) {
  const TensorOf<float> matrix({2, 3});
  EXPECT_EQ(matrix.size(), 6);
  matrix[0] = 1.5;
  EXPECT_EQ(tf::to_string(matrix), "[[1.5, 0, 0], [0, 0, 0]]");
  const TensorOf<int32_t> zeros({1000});
  EXPECT_EQ(std::ranges::count(zeros, 0), 1000);
}

TEST(TensorFlowTensor, FillsOnlyFromAListOfItsSize) {
  TensorOf<int32_t> matrix({2, 2});
  matrix.assign({0, 1, 2, 3});
  EXPECT_EQ(matrix[3], 3);
  EXPECT_THAT(error_of([&] { matrix.assign({1, 2, 3}); }), HasSubstr("expected 4, got 3"));
}

TEST(TensorFlowTensor, EqualsByShapeAndElements) {
  const TensorOf<int32_t> tensor({3}, {1, 2, 3});
  EXPECT_TRUE(tensor == tensor.clone());
  EXPECT_TRUE(tensor == TensorOf<int32_t>({3}, {1, 2, 3}));
  EXPECT_FALSE(tensor == TensorOf<int32_t>({3}, {1, 2, 4}));
  EXPECT_FALSE(tensor == TensorOf<int32_t>({3, 1}, {1, 2, 3}));
}

TEST(TensorFlowTensor, PrintsInNestedBrackets) {
  const std::pair<Sizes, std::string_view> cases[] = {
      {{}, "1"},
      {{1}, "[1]"},
      {{2}, "[1, 2]"},
      {{2, 2}, "[[1, 2], [3, 4]]"},
      {{2, 2, 1}, "[[[1], [2]], [[3], [4]]]"},
      {{2, 1, 2}, "[[[1, 2]], [[3, 4]]]"},
      {{2, 1, 2, 0}, "[[[[], []]], [[[], []]]]"},
      {{2, 0}, "[[], []]"},
      {{2, 0, 2}, "[[], []]"},
      {{0}, "[]"},
      {{0, 0}, "[]"},
  };
  for (const auto& [shape, text] : cases) {
    const TensorOf<int32_t> tensor(shape);
    for (int next = 1; int32_t& value : tensor) value = next++;
    EXPECT_EQ(tf::to_string(tensor), text);
  }
}

TEST(TensorFlowTensor, PacksOnlyStrings) {
  const Tensor strings = Tensor::of<std::string>({"ab", ""});
  const std::string packed = tf::pack(strings);
  EXPECT_EQ(packed, from_hex("0000000000000000030000000000000002616200"));
  EXPECT_EQ(tf::packed_size(strings), packed.size());
  EXPECT_TRUE(tf::unpack(DataType::kString, {2}, as_bytes(packed)).identical_to(strings));
  EXPECT_EQ(Status::of([&] { tf::unpack(DataType::kString, {3}, as_bytes(packed)); }).code, Code::kDataLoss);
  EXPECT_EQ(tf::packed_size(Tensor::scalar(1)), 0);
  EXPECT_EQ(Status::of([] { tf::pack(Tensor::scalar(1)); }).code, Code::kUnimplemented);
}

TEST(TensorFlowTypes, BFloat16ConvertsAndOrdersAsItsFloat) {
  std::vector<tf::BFloat16> earlier;
  for (const float value : {-1.0f, 0.0f, 1.0f, 2.5f}) {
    const tf::BFloat16 narrow(value);
    EXPECT_EQ(static_cast<float>(narrow), value);
    EXPECT_TRUE(narrow == tf::BFloat16(value));
    for (const tf::BFloat16 smaller : earlier) EXPECT_TRUE(narrow > smaller && narrow != smaller);
    earlier.push_back(narrow);
  }
  EXPECT_EQ(static_cast<float>(tf::BFloat16()), 0);
  EXPECT_EQ(static_cast<float>(tf::BFloat16(1.999f)), 1.9921875f);
  EXPECT_EQ(to_string(tf::BFloat16(1.5)), "1.5");
}

TEST(TensorFlowTypes, HaveNamesZerosAndOnes) {
  EXPECT_EQ(to_string(tf::data_type_of<tf::QUInt16>()), "QUInt16");
  EXPECT_EQ(to_string(DataType{42}), "UnrecognizedEnumValue(42)");
  EXPECT_TRUE(tf::zero<tf::QInt8>() < tf::one<tf::QInt8>());
  EXPECT_EQ(to_string(tf::QInt8{-3}), "-3");
  EXPECT_EQ(tf::one<std::string>(), "\x01");
  EXPECT_EQ(tf::Graph().constant(TensorOf<tf::QInt8>({2})).output().type(), DataType::kQInt8);
}

TEST(TensorFlowTypes, PartialShapesAnswerUnknownRatherThanFail) {
  const PartialShape shape = PartialShape::of({2, -1});
  EXPECT_EQ(to_string(shape), "[2, ?]");
  EXPECT_TRUE(shape[0] == 2 && !shape[1] && !shape[7] && !PartialShape()[0] && !PartialShape().rank());
  EXPECT_EQ((std::unordered_set{shape, PartialShape::parse(as_bytes(shape.serialize())), PartialShape()}.size()), 2);
}

TEST(TensorFlowKernels, AreListedAllOrByName) {
  EXPECT_THAT(tf::list_kernels(), HasSubstr(tf::list_kernels("Add")));
  EXPECT_THAT(tf::list_kernels("Add"), HasSubstr("GPU"));
  EXPECT_EQ(tf::list_kernels("NoSuchOperation"), "");
}

TEST(TensorFlowExpression, TakesNumbersAsOperands) {
  const auto x = tf::Expression::placeholder(DataType::kInt32, {}, "x");
  EXPECT_EQ(to_string((1 + x) * 3 % 4), "(1 + x) * 3 % 4");
  EXPECT_THAT(error_of([&] { return x * 0.5; }), HasSubstr("0.5 is not a value of type Int32"));
}

TEST(TensorFlowRecord, StaysUnreadIfTheBufferIsTooSmall) {
  const std::filesystem::path path = testing::TempDir() + "records.tfrecord";
  tf::RecordWriter(path).write(as_bytes("12345"));
  tf::RecordReader reader(path);
  std::byte buffer[5];
  EXPECT_EQ(to_string(Status::of([&] { reader.next(std::span(buffer, 4)); })),
            "OutOfRange: size of the buffer: expected at least 5, got 4");
  EXPECT_EQ(reader.next(buffer), 5);
  EXPECT_EQ(reader.next(buffer), std::nullopt);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace camshaft::test
