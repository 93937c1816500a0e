package inventory

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"cleat/internal/openstack"
)

const (
	// demandWindow is how long a server counts as wanted after it was asked for.
	demandWindow = time.Minute
	// listDemand is the least number of wanted servers for which a list is tried.
	listDemand = 5
	// listedPerRead listed servers are taken to cost Nova as much as one single read.
	listedPerRead = 25
	// shortList is the length of a list that is worth reading at any demand from listDemand up.
	shortList = 250
	// sizeMemory is how long two things are remembered: that the project was too large to list, and that a periodic
	// pass asked for a server.
	sizeMemory = time.Hour
	// A periodic pass accepts a complete list that is older than its MaxAge, by passTimes the time that the list took
	// to read, and by longestPass at most.
	passTimes   = 4
	longestPass = 3 * time.Minute
	// longestStall is how long a list may wait for a page that then fails, and still offer the earlier pages.
	longestStall = 15 * time.Second
)

// errNoDemand ends a list before its first request. As an error, it leaves the last list in place.
var errNoDemand = errors.New("too few servers are wanted for a list")

// Freshness is how old a reading may be.
type Freshness struct {
	// MaxAge counts from the start of a single read, and from the end of a list. From its start, a slow list
	// would be too old when it arrives, and every few callers would read the project again.
	MaxAge time.Duration
	// Pass is set in a periodic pass over all servers, whose length grows with that of the list.
	Pass bool
}

// Servers shares reads of servers. It reads them singly while few are wanted or the project is large,
// and from one list otherwise. Only a single read ever says that a server is missing.
type Servers struct {
	ctx   context.Context //nolint:containedctx // shared work runs under its owner's context, not a caller's
	cloud *openstack.Client
	list  *Cached[*ServerList]

	mu       sync.Mutex
	wanted   map[string]*wantedServer
	searches map[string]time.Time
	pruned   time.Time
	// tooLarge is the number of servers at which a list was given up, at the time gaveUp.
	tooLarge int
	gaveUp   time.Time
	// passed are the IDs and searches of recent passes. The next will want them again, though it asks for few at a time.
	passed   map[string]time.Time
	lastPass time.Time
}

type wantedServer struct {
	first, last time.Time // when it was asked for
	read        *Cached[reading[openstack.Server]]
}

// reading keeps a failure as a value, so that it is not repeated for every caller.
type reading[T any] struct {
	value T
	err   error
}

// ServerList is one reading of the project's servers.
type ServerList struct {
	ByID     map[string]openstack.Server
	complete bool
	ended    time.Time
	took     time.Duration
}

// NewServers returns a Servers whose reads run under ctx.
func NewServers(ctx context.Context, cloud *openstack.Client) *Servers {
	s := &Servers{
		ctx:      ctx,
		cloud:    cloud,
		wanted:   map[string]*wantedServer{},
		searches: map[string]time.Time{},
		passed:   map[string]time.Time{},
	}
	s.list = NewCached(ctx, s.readList)
	return s
}

// Get returns a server, or the failure to read it, from a read that is fresh enough.
func (s *Servers) Get(ctx context.Context, id string, fresh Freshness) (openstack.Server, error) {
	wanted := s.want(id)
	s.notePass(id, fresh)
	if s.worthwhileLength() > 0 {
		server, found, err := s.fromList(ctx, id, fresh, wanted.first)
		if found || err != nil {
			return server, err
		}
	}

	read, err := wanted.read.Get(ctx, fresh.MaxAge)
	if err != nil {
		return openstack.Server{}, err
	}
	return read.value, read.err
}

// fromList looks for a server in the shared list. A list that was begun before the server was first wanted may be older
// than the server, so if that lacks it, a newer one is tried.
func (s *Servers) fromList(
	ctx context.Context, id string, fresh Freshness, firstWanted time.Time,
) (server openstack.Server, found bool, err error) {
	for _, since := range []time.Time{{}, firstWanted} {
		list, err := s.listFor(ctx, fresh, since)
		if errors.Is(err, errNoDemand) {
			break
		}
		if err != nil {
			return openstack.Server{}, false, err
		}

		if server, found := list.ByID[id]; found {
			return server, true, nil
		}
		if !list.complete || fresh.Pass { // a pass asks for no new servers
			break
		}
	}
	return openstack.Server{}, false, nil
}

// ListForSearch serves a search for a server whose ID is unknown; name tells it from other searches. It returns a list
// of the whole project that is fresh enough and was begun after since, or false if the caller had better ask for
// just what it seeks.
func (s *Servers) ListForSearch(
	ctx context.Context, name string, fresh Freshness, since time.Time,
) (*ServerList, bool) {
	s.ExpectSearch(name)
	s.notePass(name, fresh)
	if s.worthwhileLength() == 0 {
		return nil, false
	}
	list, err := s.listFor(ctx, fresh, since)
	return list, err == nil && list.complete
}

// listFor returns a list that is fresh enough and was begun after since.
func (s *Servers) listFor(ctx context.Context, fresh Freshness, since time.Time) (*ServerList, error) {
	asked := time.Now()
	return s.list.getIf(ctx, since, func(list *ServerList) bool {
		age := fresh.MaxAge
		if fresh.Pass && list.complete {
			age += min(passTimes*list.took, longestPass)
		}
		return asked.Sub(list.ended) < age
	})
}

// Expect announces a Get, so that the first of many callers already shares a list.
func (s *Servers) Expect(id string) { s.want(id) }

// ExpectSearch announces a ListForSearch.
func (s *Servers) ExpectSearch(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	s.searches[name] = time.Now()
}

// Forget tells that later passes will not want a server's ID, or the name of a search.
func (s *Servers) Forget(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.passed, key)
}

func (s *Servers) notePass(key string, fresh Freshness) {
	if fresh.Pass {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lastPass = time.Now()
		s.passed[key] = s.lastPass
	}
}

func (s *Servers) want(id string) *wantedServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	wanted := s.wanted[id]
	if wanted == nil {
		wanted = &wantedServer{first: time.Now()}
		wanted.read = NewCached(s.ctx, func(ctx context.Context) (reading[openstack.Server], error) {
			server, err := s.cloud.Server(ctx, id)
			return reading[openstack.Server]{value: server, err: err}, nil
		})
		s.wanted[id] = wanted
	}
	wanted.last = time.Now()
	return wanted
}

// prune forgets old demand. The caller holds the lock.
func (s *Servers) prune() {
	if time.Since(s.pruned) < time.Second {
		return
	}
	s.pruned = time.Now()
	maps.DeleteFunc(s.wanted, func(_ string, w *wantedServer) bool { return time.Since(w.last) > demandWindow })
	maps.DeleteFunc(s.searches, func(_ string, last time.Time) bool { return time.Since(last) > demandWindow })
	maps.DeleteFunc(s.passed, func(_ string, last time.Time) bool { return time.Since(last) > sizeMemory })
	if time.Since(s.gaveUp) > sizeMemory {
		s.tooLarge = 0
	}
}

// worthwhileLength is the length of the longest list that the present demand justifies, or zero if none does.
func (s *Servers) worthwhileLength() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A server that was searched for is then read by ID, so the sum would count it twice.
	demand := max(len(s.wanted), len(s.searches))
	if time.Since(s.lastPass) < demandWindow {
		demand = max(demand, len(s.passed))
	}
	length := max(shortList, demand*listedPerRead)
	// After a list was given up, only twice the length is worth another try.
	if demand < listDemand || length < 2*s.tooLarge {
		return 0
	}
	return length
}

// readList reads as many servers as the demand justifies. A failure leaves the list incomplete: the single
// reads that follow either work, as when one broken server spoils the list, or report the fault.
func (s *Servers) readList(ctx context.Context) (*ServerList, error) {
	length := s.worthwhileLength()
	if length == 0 {
		return nil, errNoDemand
	}
	list := &ServerList{ByID: map[string]openstack.Server{}}
	began, lastPage, cut := time.Now(), time.Now(), false
	err := s.cloud.ServerPages(ctx, length, func(page []openstack.Server) bool {
		for _, server := range page {
			list.ByID[server.ID] = server
		}
		lastPage = time.Now()
		cut = len(list.ByID) >= max(length, s.worthwhileLength()) // the demand may have grown meanwhile
		return !cut
	})

	list.complete = err == nil && !cut
	list.ended, list.took = time.Now(), time.Since(began)
	if err != nil && time.Since(lastPage) > longestStall {
		clear(list.ByID)
	}
	if cut {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.tooLarge, s.gaveUp = len(list.ByID), time.Now()
	}
	return list, nil
}
