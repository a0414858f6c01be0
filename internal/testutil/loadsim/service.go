package loadsim

import (
	"container/heap"
	"time"
)

// A job is an admitted request.
type job struct {
	logIndex int
	// due is the job's required work in seconds while it is queued. Once the job has started, it is
	// the value of service.progress at which the job ends.
	due float64
	end func(now time.Duration)
}

// A jobHeap is a min-heap ordered by job.due.
type jobHeap []job

func (h jobHeap) Len() int           { return len(h) }
func (h jobHeap) Less(i, j int) bool { return h[i].due < h[j].due }
func (h jobHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *jobHeap) Push(j any)        { *h = append(*h, j.(job)) }

func (h *jobHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h *jobHeap) push(j job) { heap.Push(h, j) }
func (h *jobHeap) pop() job   { return heap.Pop(h).(job) }

// A service is a pool of workers behind a FIFO queue. All running jobs advance at the same speed.
type service struct {
	processorSharing bool
	workers          int
	slowdownFactor   float64
	progress         float64 // the seconds of work that a job running since time 0 would have received
	running          jobHeap
	queue            []job
}

func (s *service) addJob(j job) {
	s.queue = append(s.queue, j)
	s.startQueuedJobs()
}

func (s *service) startQueuedJobs() {
	for len(s.queue) > 0 && (s.processorSharing || len(s.running) < s.workers) {
		j := s.queue[0]
		s.queue = s.queue[1:]
		j.due += s.progress
		s.running.push(j)
	}
}

// speed returns the seconds of work that each running job receives per second.
func (s *service) speed() float64 {
	if s.processorSharing && len(s.running) > s.workers {
		return float64(s.workers) / float64(len(s.running)) / s.slowdownFactor
	}
	return 1 / s.slowdownFactor
}

func (s *service) timeToNextCompletion() time.Duration {
	if len(s.running) == 0 {
		return maxTime
	}
	return toDuration(max(0, s.running[0].due-s.progress) / s.speed())
}

func (s *service) advanceBy(d time.Duration) { s.progress += d.Seconds() * s.speed() }

func (s *service) finishNextJob() job {
	j := s.running.pop()
	s.startQueuedJobs()
	return j
}
