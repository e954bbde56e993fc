// Each of the emulator's rules, broken on purpose.
#include <gtest/gtest.h>

#include <cmath>

#include "kernel_operator.h"
#include "support/errors.h"

namespace {

using namespace AscendC;

const DataCopyExtParams kOneFloat{1, 4, 0, 0, 0};

/// A kernel's start: two queues and a scratch buffer, each of 64 floats, and 256 in global memory.
struct Kernel {
  explicit Kernel(const npu::Memory& memory) {
    global.SetGlobalBuffer(reinterpret_cast<float*>(memory.data()));
    pipe.InitBuffer(in, 2, 256);
    pipe.InitBuffer(out, 1, 256);
    pipe.InitBuffer(buffer, 256);
    scratch = buffer.Get<float>();
  }

  Floats held() { return in.AllocTensor<float>(); }

  Floats start_load(uint64_t from = 0, uint32_t count = 8) {
    const Floats tensor = in.AllocTensor<float>();
    DataCopyPad(tensor, global[from], {1, count * 4, 0, 0, 0}, {true, 0, 0, 0});
    return tensor;
  }

  void load(uint64_t from) {
    in.EnQue(start_load(from));
    Floats tensor = in.DeQue<float>();
    in.FreeTensor(tensor);
  }

  void store(uint64_t to) {
    Floats tensor = out.AllocTensor<float>();
    Duplicate(tensor, 1.0f, 8);
    out.EnQue(tensor);
    tensor = out.DeQue<float>();
    DataCopyPad(global[to], tensor, {1, 4, 0, 0, 0});
    out.FreeTensor(tensor);
  }

  TPipe pipe;
  TQue<TPosition::VECIN, 1> in;
  TQue<TPosition::VECOUT, 1> out;
  TBuf<TPosition::VECCALC> buffer;
  Floats scratch;
  GlobalTensor<float> global;
};

using Body = void (*)(Kernel&);

std::vector<float> run(Body body, int cores = 2) {
  npu::hardware() = {};
  std::vector<float> values(256);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const npu::Memory memory(values);
  npu::launch(cores, [&] {
    Kernel kernel(memory);
    body(kernel);
  });
  return memory.floats();
}

void breaks(const char* rule, Body body, int cores = 2) {
  EXPECT_TRUE(rowfold::test::throws<npu::Fault>(rule, [&] { run(body, cores); })) << rule;
}

TEST(Emulator, PaddedCopiesKeepEveryElementAndDropTheFiller) {
  const auto values = run(
      [](Kernel& k) {
        Floats rows = k.held();
        DataCopyPad(rows, k.global[1], {2, 12, 8, 0, 0}, {true, 0, 5, -1});
        PipeBarrier<PIPE_ALL>();
        EXPECT_EQ(rows.GetValue(7), -1);
        EXPECT_EQ(rows.GetValue(8), 6);
        DataCopyPad(k.global[101], rows, {2, 12, 0, 4, 0});
        k.in.FreeTensor(rows);
      },
      1);
  EXPECT_EQ(std::vector(&values[100], &values[109]),
            (std::vector<float>{100, 1, 2, 3, 104, 6, 7, 8, 108}));
}

TEST(Emulator, Alignment) {
  breaks("not aligned", [](Kernel& k) { Duplicate(k.scratch[4], 0.0f, 8); });
  breaks("not aligned", [](Kernel& k) { Sqrt(k.scratch, k.scratch[12], 8); });
  breaks("not aligned", [](Kernel& k) { DataCopyPad(k.held()[1], k.global, kOneFloat, {}); });
  breaks("not aligned", [](Kernel& k) { DataCopyPad(k.global, k.held()[1], kOneFloat); });
}

TEST(Emulator, TheLimitsOfACopy) {
  breaks("blockCount", [](Kernel& k) { DataCopyPad(k.global, k.held(), {4096, 4, 0, 0, 0}); });
  breaks("blockLen", [](Kernel& k) { DataCopyPad(k.global, k.held(), {1, 6, 0, 0, 0}); });
  breaks("padding", [](Kernel& k) { DataCopyPad(k.held(), k.global, kOneFloat, {true, 0, 9, 0}); });
  breaks("not VECCALC", [](Kernel& k) { DataCopyPad(k.scratch, k.global, kOneFloat, {}); });
  breaks("not VECCALC", [](Kernel& k) { DataCopyPad(k.global, k.scratch, kOneFloat); });
}

TEST(Emulator, AnyPaddingFillsTheRestOfItsBlock) {
  run([](Kernel& k) {
    Floats rows = k.held();
    DataCopyPad(rows, k.global, kOneFloat, {true, 0, 1, -1});
    DataCopyPad(rows[8], k.global, kOneFloat, {true, 0, 0, -1});
    PipeBarrier<PIPE_ALL>();
    EXPECT_EQ(rows.GetValue(7), -1);
    EXPECT_NE(rows.GetValue(15), -1);
    k.in.FreeTensor(rows);
  });
}

TEST(Emulator, ACountOfZeroDoesNothing) {
  const auto values = run([](Kernel& k) {
    Floats rows = k.held();
    Duplicate(rows, 7.0f, 8);
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(k.global, rows, {0, 4, 0, 0, 0});
    DataCopyPad(rows, k.global, {1, 0, 0, 0, 0}, {true, 0, 8, 0});
    ReduceSum(rows, k.scratch, k.scratch, 0);
    PipeBarrier<PIPE_ALL>();
    EXPECT_EQ(rows.GetValue(0), 7);
    k.in.FreeTensor(rows);
  });
  EXPECT_EQ(values[0], 0);
  breaks("negative", [](Kernel& k) { Duplicate(k.scratch, 0.0f, -1); });
}

TEST(Emulator, ReduceSumAddsInATree) {
  run([](Kernel& k) {
    Duplicate(k.scratch, 1.0f, 16);
    PipeBarrier<PIPE_V>();
    Duplicate(k.scratch, 0x1p24f, 1);
    PipeBarrier<PIPE_V>();
    ReduceSum(k.scratch[16], k.scratch, k.scratch[24], 16);
    PipeBarrier<PIPE_ALL>();
    EXPECT_EQ(k.scratch.GetValue(16), 0x1p24f + 14);  // One by one, each 1 would be lost.
  });
}

TEST(Emulator, SqrtTakesPositiveNumbers) {
  breaks("only for positive", [](Kernel& k) {
    Duplicate(k.scratch, 0.0f, 8);
    PipeBarrier<PIPE_V>();
    Sqrt(k.scratch, k.scratch, 8);
  });
}

TEST(Emulator, CastRoundsToTheNearestFloat16) {
  run([](Kernel& k) {
    auto halves = k.in.AllocTensor<half>();
    for (const auto& [given, rounded] : std::map<float, float>{{2049, 2048},
                                                               {-2051, -2052},
                                                               {65519, 65504},
                                                               {65520, INFINITY},
                                                               {0x1.8p-24f, 0x1p-23f}}) {
      Duplicate(k.scratch, given, 1);
      PipeBarrier<PIPE_V>();
      Cast(halves, k.scratch, RoundMode::CAST_RINT, 1);
      PipeBarrier<PIPE_V>();
      Cast(k.scratch, halves, RoundMode::CAST_NONE, 1);
      PipeBarrier<PIPE_ALL>();
      EXPECT_EQ(k.scratch.GetValue(0), rounded);
    }
    k.in.FreeTensor(halves);
  });
}

TEST(Emulator, TheLimitsOfACast) {
  breaks("only CAST_NONE",
         [](Kernel& k) { Cast(k.scratch, k.in.AllocTensor<half>(), RoundMode::CAST_RINT, 8); });
  breaks("in one buffer",
         [](Kernel& k) { Cast(k.scratch, k.buffer.Get<half>(), RoundMode::CAST_NONE, 8); });
}

TEST(Emulator, Sizes) {
  breaks("more than 64", [](Kernel& k) {
    for (int i = 4; i <= 64; ++i) k.pipe.InitBuffer(k.buffer, 32);
  });
  run([](Kernel& k) { k.pipe.InitBuffer(k.buffer, 191 * 1024); });
  breaks("exceed the unified", [](Kernel& k) { k.pipe.InitBuffer(k.buffer, 191 * 1024 + 1); });
  breaks("more than 8", [](Kernel& k) { k.pipe.InitBuffer(k.in, 7, 32); });
  breaks("past its buffer", [](Kernel& k) { Duplicate(k.scratch, 0.0f, 65); });
  breaks("outside its global", [](Kernel& k) { k.start_load(250); });
  breaks("outside its global", [](Kernel& k) { k.global.GetValue(256); });
  breaks("partly overlaps", [](Kernel& k) { Sqrt(k.scratch, k.scratch[8], 16); });
}

TEST(Emulator, QueueDiscipline) {
  breaks("before InitBuffer", [](Kernel&) { TQue<TPosition::VECIN, 1>().DeQue<float>(); });
  breaks("queue empty", [](Kernel& k) { k.in.DeQue<float>(); });
  breaks("not freed", [](Kernel& k) { k.start_load(); });
  breaks("wrong queue", [](Kernel& k) { k.out.EnQue(k.start_load()); });
  breaks("no free buffer", [](Kernel& k) {
    for (int i = 0; i < 3; ++i) k.start_load();
  });
  breaks("depth", [](Kernel& k) {
    for (int i = 0; i < 2; ++i) k.in.EnQue(k.start_load());
  });
  breaks("not held", [](Kernel& k) {
    const Floats tensor = k.start_load();
    k.in.EnQue(tensor);
    Sqrt(k.scratch, tensor, 8);
  });
  breaks("not held", [](Kernel& k) {
    Floats tensor = k.start_load();
    k.in.FreeTensor(tensor);
    Sqrt(k.scratch, tensor, 8);
  });
}

TEST(Emulator, PipesWaitOnlyWhenTold) {
  breaks("earlier write", [](Kernel& k) { Sqrt(k.scratch, k.start_load(), 8); });
  breaks("earlier write", [](Kernel& k) {
    for (int i = 0; i < 2; ++i) Adds(k.scratch, k.scratch, 1.0f, 8);
  });
  breaks("earlier write", [](Kernel& k) {
    Duplicate(k.scratch, 0.0f, 8);
    PipeBarrier<PIPE_V>();
    k.scratch.GetValue(0);
  });
  breaks("earlier read", [](Kernel& k) {
    const Floats tensor = k.held();
    DataCopyPad(k.global[GetBlockIdx() * 16], tensor, kOneFloat);
    Duplicate(tensor, 0.0f, 8);
  });
  breaks("earlier store", [](Kernel& k) { k.store(0), k.load(0); }, 1);
  breaks("to the same place", [](Kernel& k) {
    const Floats tensor = k.held();
    for (int i = 0; i < 2; ++i) DataCopyPad(k.global[GetBlockIdx() * 16], tensor, kOneFloat);
  });
  breaks("stale cache", [](Kernel& k) { k.store(0), SyncAll(), k.global.GetValue(0); }, 1);
}

TEST(Emulator, Flags) {
  breaks("from 0 to 7", [](Kernel&) { SetFlag<HardEvent::V_S>(8); });
  breaks("ReduceSum needs a flag", [](Kernel& k) {
    SetFlag<HardEvent::V_S>(k.pipe.FetchEventID(HardEvent::V_S));
    ReduceSum(k.scratch, k.scratch[8], k.scratch[16], 8);
  });
  breaks("not set", [](Kernel&) { WaitFlag<HardEvent::V_S>(0); });
  breaks("ends with a flag", [](Kernel&) { SetFlag<HardEvent::V_S>(0); });
  breaks("already set", [](Kernel&) { SetFlag<HardEvent::V_S>(0), SetFlag<HardEvent::V_S>(0); });
}

TEST(Emulator, CoresShareNoCacheLine) {
  run([](Kernel& k) { k.store(15 + GetBlockIdx()); });
  breaks("one cache line", [](Kernel& k) { k.store(15 * GetBlockIdx()); });
}

TEST(Emulator, CoresMeetOnlyAtSyncAll) {
  run([](Kernel& k) { k.store(16 * GetBlockIdx()), SyncAll(), k.load(0); });
  breaks("no SyncAll between", [](Kernel& k) { GetBlockIdx() == 0 ? k.store(0) : k.load(0); });
  breaks("no SyncAll between", [](Kernel& k) { GetBlockIdx() == 1 ? k.store(0) : k.load(0); });
  breaks("does not come", [](Kernel&) {
    if (GetBlockIdx() == 0) SyncAll();
  });
  breaks("more blocks than cores", [](Kernel&) { SyncAll(); }, 49);
}

}  // namespace
